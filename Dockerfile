FROM python:3.11-slim AS build
COPY . /source
RUN python -m venv /opt/saltern \
    && /opt/saltern/bin/pip install --no-cache-dir --constraint /source/constraints.txt /source

FROM python:3.11-slim
# A new volume takes the owner and mode of the folder that it is mounted on, so no step has to run as root.
RUN groupadd --gid 10001 saltern \
    && useradd --uid 10001 --gid saltern --no-create-home --shell /usr/sbin/nologin saltern \
    && for folder in keys authority postgres broker limits vault unsealer web worker beat gateway prometheus edge; do \
        install -d -o saltern -g saltern -m 0750 "/secrets/$folder"; done \
    && install -d -o saltern -g saltern -m 0700 /var/lib/saltern
COPY --from=build /opt/saltern /opt/saltern
ENV PATH=/opt/saltern/bin:$PATH PYTHONUNBUFFERED=1
USER 10001:10001
ENTRYPOINT ["saltern"]
CMD ["--help"]
