# serve deploy cluster/serve.yaml
# The Ray head needs RAYKB_TOKEN in its environment, and every node needs raykb installed.
proxy_location: HeadOnly
http_options:
  host: 127.0.0.1  # 0.0.0.0 opens it to the network, in plain HTTP.
  port: 8000
applications:
  - name: raykb
    route_prefix: /
    import_path: raykb.serving.router:application
    args:
      bank: s3://raykb/shop
      replicas: 2
      # shards: 4    By default, from the bank's size and the nodes' memory.
      # at: live     A tag to follow. By default, the latest version.
      # encoders: 8  By default, as many as replicas.
