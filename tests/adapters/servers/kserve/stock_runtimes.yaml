# The formats, arguments and variables of KServe 0.20's own runtimes, and nothing else of them.
---
metadata: {name: kserve-sklearnserver}
spec:
  supportedModelFormats: [{name: sklearn, version: "1"}]
  containers:
    - args: ["--model_name={{.Name}}", --model_dir=/mnt/models, --http_port=8080]
---
metadata: {name: kserve-xgbserver}
spec:
  supportedModelFormats: [{name: xgboost, version: "2"}]
  containers:
    - args: ["--model_name={{.Name}}", --model_dir=/mnt/models, --http_port=8080, --nthread=1]
---
metadata: {name: kserve-lgbserver}
spec:
  supportedModelFormats: [{name: lightgbm, version: "4"}]
  containers:
    - args: ["--model_name={{.Name}}", --model_dir=/mnt/models, --http_port=8080, --nthread=1]
---
metadata: {name: kserve-predictiveserver}
spec:
  supportedModelFormats: [{name: sklearn, version: "1"}, {name: xgboost, version: "2"}, {name: lightgbm, version: "4"}]
  containers:
    - args: ["--model_name={{.Name}}", --model_dir=/mnt/models, --http_port=8080, "--framework={{.Annotations.modelFormat}}"]
---
metadata: {name: kserve-mlserver, annotations: {serving.kserve.io/server-type: mlserver}}
spec:
  supportedModelFormats:
    - {name: sklearn, version: "0"}
    - {name: sklearn, version: "1"}
    - {name: xgboost, version: "1"}
    - {name: xgboost, version: "2"}
    - {name: lightgbm, version: "3"}
    - {name: lightgbm, version: "4"}
    - {name: mlflow, version: "1"}
    - {name: mlflow, version: "2"}
  containers:
    - env:
        - {name: MLSERVER_MODEL_IMPLEMENTATION, value: "{{.Labels.modelClass}}"}
        - {name: MLSERVER_HTTP_PORT, value: "8080"}
        - {name: MLSERVER_GRPC_PORT, value: "9000"}
---
metadata: {name: kserve-tritonserver, annotations: {serving.kserve.io/server-type: tritonserver}}
spec:
  # It also lists tensorrt, which does not run here.
  supportedModelFormats: [{name: triton, version: "2"}, {name: onnx, version: "1"}, {name: tensorflow, version: "2"}, {name: pytorch, version: "1"}]
  containers:
    - args: [tritonserver, --model-store=/mnt/models, --grpc-port=9000, --http-port=8080, --allow-grpc=true, --allow-http=true]
