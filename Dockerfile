FROM python:3.13-slim
RUN useradd --create-home perdure
COPY . /src
RUN test -d /src/perdure/workflows -a -d /src/perdure/activities \
    || { echo "This copy has lost its symbolic links. Clone it again with: git clone -c core.symlinks=true"; exit 1; }
RUN pip install --no-cache-dir -c /src/constraints.txt "/src[all]" && rm -rf /src \
    && install -d -o perdure -m 777 /data
USER perdure
ENV PERDURE_HOME=/data
WORKDIR /agent
ENTRYPOINT ["perdure"]
CMD ["worker"]
