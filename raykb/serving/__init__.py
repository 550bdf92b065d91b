"""The server. Of its parts, only `deployments/` imports Ray.

http/          the routes, and the checks that a request passes first
controller/    what a served bank has one of: its version, its calibrations and its audit
deployments/   the router, shards and encoders on Ray Serve
page/          the web page
"""
