# ray up cluster/aws.yaml
# Before that: push the image and name it below, and give both instance profiles access to the bucket.
cluster_name: raykb
max_workers: 12
idle_timeout_minutes: 10

provider:
  type: aws
  region: us-east-1
auth:
  ssh_user: ubuntu

docker:
  image: raykb:0.1.0
  container_name: raykb
  run_options:
    - --env RAY_AUTH_MODE=token
    - --env RAY_AUTH_TOKEN_PATH=/home/ray/.ray-token
file_mounts:
  /home/ray/.ray-token: ~/.ray/auth_token  # Made by: ray get-auth-token --generate

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # It runs drivers and the router, but no shard or encoder.
    node_config:
      InstanceType: m6i.2xlarge
      IamInstanceProfile: {Name: raykb-head}
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200}
  cpu:
    min_workers: 2
    max_workers: 8
    resources: {}
    node_config:
      InstanceType: r6i.2xlarge
      IamInstanceProfile: {Name: raykb-worker}
      BlockDeviceMappings: *disk
  gpu:
    min_workers: 0  # raykb never asks for the first GPU. Set it to 1 to use GPUs.
    max_workers: 4
    resources: {}
    node_config:
      InstanceType: g5.4xlarge
      IamInstanceProfile: {Name: raykb-worker}
      BlockDeviceMappings: *disk

setup_commands: []
head_setup_commands: []
head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
