"""`accelerate`: a user's own graph runs on XLA, behind ordinary nnabla Variables.

entry      the public function; `payoff` guesses whether compiling pays
graph      the graph's recording, and which of its variables the script can see
placement  the functions that stay on nnabla
stages     the stretches that XLA compiles, and the functions between them
passes     forward and backward passes through the stages, in nnabla's order
results    the Variables that are returned, through which nnabla's calls reach the passes
originals  what nnabla's `save`, `nn.grad` and graph converters make of those Variables
"""
