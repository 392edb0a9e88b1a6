"""What each command that reaches a pool does from start to end, for the command line and the API alike."""
