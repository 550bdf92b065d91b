# One add, on a cluster that lasts as long as the job.
# Needs a Secret named raykb with the AWS variables; see docs/cluster.md.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: raykb-add
spec:
  entrypoint: python /opt/raykb/jobs/add.py s3://raykb/shop s3://raykb/photos/train
  backoffLimit: 2  # A repeated add resumes.
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}  # It runs drivers and the router, but no shard or encoder.
      template:
        spec:
          containers:
            - &container
              name: ray
              image: raykb:0.1.0
              envFrom:
                - secretRef: {name: raykb}
              resources:
                limits: {cpu: 4, memory: 16Gi}
    workerGroupSpecs:
      - groupName: cpu
        replicas: 2
        minReplicas: 2
        maxReplicas: 16
        rayStartParams: {}
        template:
          metadata:
            labels: {raykb/group: cpu}
          spec:
            # Ray keeps a shard's replicas in different pods, and this keeps those on different hosts.
            topologySpreadConstraints:
              - maxSkew: 1
                topologyKey: kubernetes.io/hostname
                whenUnsatisfiable: ScheduleAnyway
                labelSelector:
                  matchLabels: {raykb/group: cpu}
            containers:
              - <<: *container
                resources:
                  limits: {cpu: 8, memory: 32Gi}
      - groupName: gpu
        replicas: 0  # raykb never asks for the first GPU. Set both to 1 to use GPUs.
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - <<: *container
                resources:
                  limits: {cpu: 16, memory: 32Gi, nvidia.com/gpu: 1}
