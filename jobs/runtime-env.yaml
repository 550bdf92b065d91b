# Ships this checkout's raykb to the cluster, whose nodes need only its dependencies.
# Paths are relative to where `ray job submit` runs: the root of the checkout.
# Keep credentials out of this file: Ray shows runtime environments in its dashboard and logs.
working_dir: jobs
py_modules: [raykb]
excludes: [__pycache__]
