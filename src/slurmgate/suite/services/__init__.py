"""What a suite may say of its services and their addresses."""
