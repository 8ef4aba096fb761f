from enas.spaces import MacroSpace, MicroSpace


def macro_space(layers):
    return MacroSpace(MacroSpace.Config(name="macro", layers=layers))


def micro_space(nodes):
    return MicroSpace(MicroSpace.Config(name="micro", nodes=nodes))
