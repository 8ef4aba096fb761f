# An agent for a new environment: a narrow, quick recipe, and choices made from its spaces.
auto: true
