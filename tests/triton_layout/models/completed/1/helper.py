OWNER = "completed"
