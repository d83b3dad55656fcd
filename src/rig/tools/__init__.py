"""The tools that a model can call, as a table. No promise rests on them."""
