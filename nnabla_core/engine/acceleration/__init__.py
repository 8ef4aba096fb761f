"""`accelerate` and `nnabla-lab run`: a user's own graph runs on XLA, behind ordinary Variables.

entry      the public function; `payoff` guesses whether compiling pays
automatic  finds a whole script's graphs; `summary` reports on them
cudnn      lends a script the context of a GPU; `communicator` stands in for MPI
graph      the graph's recording, and which of its variables the script can see
placement  the functions that stay on nnabla
stages     the stretches that XLA compiles, and the functions between them
transfers  how a stage's arrays reach XLA and come back
passes     forward and backward passes through the stages, in nnabla's order
spectral_norms  the state that nnabla's backward pass changes
history    which pass last ran each function, so that nnabla can fill in what XLA left out
checking   the same stage on both engines
residence  the arrays that stay on the device; `solvers` updates them there
results    the Variables that `accelerate` returns, through which nnabla's calls reach the passes
originals  what nnabla's `save`, `nn.grad` and graph converters make of those Variables
hooks      wrappers round the methods of nnabla's classes
"""
