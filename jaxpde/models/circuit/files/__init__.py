"""The circuit file format of the Reinitz and Jaeger labs."""
