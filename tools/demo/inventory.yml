---
pair:
  hosts:
    spark-a1: {gpufleet_units: vllm-head}
    spark-a2: {gpufleet_units: vllm-worker}
  vars:
    gpufleet_owned_by: group-a
    gpufleet_pair: [spark-a1, spark-a2]
