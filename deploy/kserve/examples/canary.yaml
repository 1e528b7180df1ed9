# Apply this over rest.yaml: the new model gets a tenth of the requests. It needs Knative mode.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: iris
spec:
  predictor:
    canaryTrafficPercent: 10
    model:
      runtime: kserve-v2
      modelFormat: {name: sklearn}
      storageUri: s3://your-bucket/iris/2
