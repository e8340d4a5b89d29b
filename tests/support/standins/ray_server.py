"""Poses as a model server under Ray: it listens, and has Ray fork a GPU worker on each of the two nodes."""

import ctypes
import socket
import time

import ray


@ray.remote(resources={"half": 1})
class Worker:
    def load(self):
        cuda, device, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.c_void_p()
        address, size = ctypes.c_uint64(), ctypes.c_size_t(90 << 30)
        return [
            cuda.cuInit(0),
            cuda.cuDeviceGet(ctypes.byref(device), 0),
            cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), device),
            cuda.cuCtxSetCurrent(context),
            cuda.cuMemAlloc_v2(ctypes.byref(address), size),
            cuda.cuMemsetD8_v2(address, 1, size),
        ]


ray.init(address="192.0.2.1:6379", _node_ip_address="192.0.2.1")
workers = [Worker.remote() for _node in range(2)]
assert ray.get([each.load.remote() for each in workers]) == [[0] * 6] * 2
with socket.create_server(("127.0.0.1", 8000)):
    time.sleep(86400)
