# Answers /v1/models/iris:predict and /v2/models/iris/infer.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: iris
spec:
  predictor:
    model:
      runtime: kserve-v2
      modelFormat: {name: sklearn}
      storageUri: s3://your-bucket/iris/1
