# From the repository's root: docker build -f deploy/Dockerfile -t kserve-v2:0.1.0 .
FROM python:3.11-slim-bookworm AS build
ARG EXTRAS=environments,gcs,lightgbm,mlflow,onnx,otel,s3,sklearn,xgboost
# For the torch and huggingface extras: the address of PyTorch's index of CPU wheels.
ARG TORCH_INDEX=
ENV PATH=/opt/venv/bin:$PATH PIP_NO_CACHE_DIR=1
RUN python -m venv /opt/venv
WORKDIR /src
COPY constraints.txt ./
RUN if [ -n "$TORCH_INDEX" ]; then pip install --no-deps -c constraints.txt --index-url "$TORCH_INDEX" torch; fi
COPY pyproject.toml README.md LICENSE ./
COPY kserve_v2 kserve_v2
COPY adapters adapters
COPY conformance conformance
RUN pip install -c constraints.txt ".[$EXTRAS]"
# Environments with the libraries of KServe's own images. An empty value leaves them out.
ARG STOCK_ENVIRONMENTS=true
COPY deploy/save_stock_models.py ./
RUN if [ -n "$STOCK_ENVIRONMENTS" ]; then pip install -c constraints.txt uv \
    && uv run --script save_stock_models.py /stock \
    && UV_COMPILE_BYTECODE=1 kserve-v2 check /stock --install-requirements --environments-dir /opt/venv/environments; fi
RUN if pip freeze | grep -i '^nvidia-'; then echo 'CUDA came with an extra; set TORCH_INDEX' >&2; exit 1; fi

FROM python:3.11-slim-bookworm
# LightGBM needs libgomp. The base image has no bytecode, and a read-only root cannot gain any.
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/* \
    && python -m compileall -q -x '/tests?/' /usr/local/lib/python3.11 \
    && useradd --uid 1000 --no-create-home --home-dir /tmp server \
    && ln -s /opt/tritonserver/bin/tensorflow_model_server /usr/bin/ \
    && mkdir -p /mnt/models
COPY --from=build /opt/venv /opt/venv
COPY deploy/bin /opt/tritonserver/bin
ENV PATH=/opt/venv/bin:/opt/tritonserver/bin:$PATH
ENV HOME=/tmp KSERVE_V2_HOST=0.0.0.0 PYTHONUNBUFFERED=1
LABEL com.amazonaws.sagemaker.capabilities.accept-bind-to-port=true
USER 1000
EXPOSE 8080 8081
ENTRYPOINT ["kserve-v2", "container"]
