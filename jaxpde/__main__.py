from jaxpde.cli.main import app

app(prog_name="jaxpde")
