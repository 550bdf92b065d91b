"""All that raykb takes from Ray's internals, where Ray offers no public way."""

# Only the head node has this resource, so asking for a little of it places an actor there.
HEAD_NODE_RESOURCE = "node:__internal_head__"
