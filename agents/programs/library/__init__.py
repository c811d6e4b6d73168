"""Source that runs inside the sandbox, to supply what it lacks. jitney only reads these files."""
