CREATE TABLE StringIds (id INTEGER PRIMARY KEY, value TEXT);
INSERT INTO StringIds VALUES (1, 'cudaLaunchKernel_v7000'), (2, 'step(float *)'), (3, '_Z4stepPf'), (4, 'solve'), (5, 'read');
-- Two processes, 10 and 20, that each use correlation number 1 and call their device 0.
CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME (start, end, globalTid, correlationId, nameId);
INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME VALUES (100, 110, (1 << 48) + (10 << 24) + 11, 1, 1), (150, 160, (20 << 24) + 21, 1, 1);
CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (
    start, end, deviceId, streamId, correlationId, globalPid, demangledName, mangledName, gridX, gridY, gridZ, blockX, blockY, blockZ
);
INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (200, 300, 0, 7, 1, 20 << 24, 2, 3, 4, 1, 1, 32, 1, 1),
    (120, 170, 0, 7, 1, (1 << 48) + (10 << 24), 2, 3, 4, 1, 1, 32, 1, 1);
CREATE TABLE CUPTI_ACTIVITY_KIND_MEMCPY (start, end, deviceId, streamId, globalPid, bytes, copyKind);
INSERT INTO CUPTI_ACTIVITY_KIND_MEMCPY VALUES (180, 190, 0, 7, 10 << 24, 64, 2);
CREATE TABLE CUDA_GPU_MEMORY_USAGE_EVENTS (start, globalPid, deviceId, address, bytes, memKind, memoryOperationType);
INSERT INTO CUDA_GPU_MEMORY_USAGE_EVENTS VALUES (90, 10 << 24, 0, 4096, 128, 2, 0);
CREATE TABLE NVTX_EVENTS (start, end, eventType, text, globalTid, textId, domainId);
INSERT INTO NVTX_EVENTS VALUES (-50, 140, 59, NULL, (10 << 24) + 11, 4, 1), (-60, NULL, 75, 'lib', (10 << 24) + 11, NULL, 1),
    (130, NULL, 34, 'launched', (10 << 24) + 11, NULL, 0), (140, NULL, 60, 'epoch', (20 << 24) + 21, NULL, 0);
CREATE TABLE OSRT_API (start, end, globalTid, nameId);
INSERT INTO OSRT_API VALUES (10, 20, (10 << 24) + 11, 5);
CREATE TABLE TARGET_INFO_GPU (id, name);
INSERT INTO TARGET_INFO_GPU VALUES (0, 'First'), (1, 'Second');
CREATE TABLE TARGET_INFO_CUDA_DEVICE (gpuId, cudaId, pid);
INSERT INTO TARGET_INFO_CUDA_DEVICE VALUES (0, 0, 10), (1, 0, 20);
CREATE TABLE GPU_METRICS (timestamp, typeId, metricId, value);
INSERT INTO GPU_METRICS VALUES (250, (1 << 48) + 1, 3, 80);
CREATE TABLE TARGET_INFO_GPU_METRICS (typeId, metricId, metricName);
INSERT INTO TARGET_INFO_GPU_METRICS VALUES ((1 << 48) + 1, 3, 'SMs Active');
CREATE TABLE SCHED_EVENTS (start, cpu);
INSERT INTO SCHED_EVENTS VALUES (1, 0);
