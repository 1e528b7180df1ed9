# Knative exposes one port, so this service is gRPC only.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: iris-grpc
spec:
  predictor:
    model:
      runtime: kserve-v2
      modelFormat: {name: sklearn}
      storageUri: s3://your-bucket/iris/1
      protocolVersion: v2
      ports:
        - {name: h2c, containerPort: 8081, protocol: TCP}
