"""The front ends for other libraries' arrays, and for blocked ones. Each takes a call by the class of an operand."""
