# The stock limit on this queue makes each step take 200 ms.
history.transferProcessorMaxPollRPS:
  - value: 10000
system.enableActivityEagerExecution:
  - value: true
