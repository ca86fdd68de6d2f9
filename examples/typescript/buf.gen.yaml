version: v2
inputs:
  - directory: ../../protos
    paths: [../../protos/turnkeeper/v1]
plugins:
  - local: protoc-gen-es
    out: gen
    opt: [target=ts, import_extension=js]
