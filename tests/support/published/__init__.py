"""Other labs' models, in the public interface, with their data and their results."""
