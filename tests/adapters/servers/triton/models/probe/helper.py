OWNER = "probe"
