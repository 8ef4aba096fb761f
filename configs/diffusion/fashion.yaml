# The defaults: a small class-conditional model of the bundled clothes, sized for two CPU cores.
{}
