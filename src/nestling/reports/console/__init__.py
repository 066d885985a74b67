"""Where `nestling.console` used to be. Programs that import it from here keep working."""
