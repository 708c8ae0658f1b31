# The protocol of the ABXI paper.
MAX_ITEM_LIST_LENGTH: 50
eval_args: {mode: uni999, split: leave_one_out}
