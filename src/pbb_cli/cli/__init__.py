"""One module for each command, with `main(arguments) -> exit status`. Only this package prints or exits."""
