# The weft command.
