"""Other labs' fits, repeated from random starts."""
