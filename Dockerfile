# Both stages must use the same base, because the virtualenv links to its interpreter.
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /src
COPY pyproject.toml requirements.lock README.md LICENSE ./
COPY deploy/reserver.yaml deploy/
COPY reserver reserver
RUN python -m venv --without-pip /opt/reserver \
 && pip --python /opt/reserver/bin/python install --constraint requirements.lock . \
 && /opt/reserver/bin/reserver --help

FROM ${BASE}
LABEL org.opencontainers.image.title="reserver" \
      org.opencontainers.image.description="Keeps a Kubernetes pod's room while it restarts." \
      org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /opt/reserver /opt/reserver
ENV PATH=/opt/reserver/bin:$PATH PYTHONUNBUFFERED=1 PYTHONDONTWRITEBYTECODE=1
# A number, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["reserver"]
CMD ["run", "--listen=0.0.0.0:8080"]
