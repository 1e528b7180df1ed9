"""The flags that turn on all of our server's extensions."""

EVERY_EXTENSION = ("--model-control-mode=explicit", "--load-model=*", "--allow-client-shm=true")
