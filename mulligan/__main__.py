from mulligan.cli.main import app

app(prog_name="mulligan")
