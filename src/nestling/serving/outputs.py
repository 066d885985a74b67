"""The names of a graph's outputs. All but the logits come from a built-in backbone."""

LOGITS = "logits"
EMBEDDING = "embedding"
# Statistics of several blocks, in one vector.
FEATURES = "features"
# The last block's vector for each place in the image. An earlier block's has that block's number after it.
PATCHES = "patches"

# Added to a variance before its root is taken, where the gradient would otherwise be infinite.
VARIANCE_FLOOR = 1e-6
