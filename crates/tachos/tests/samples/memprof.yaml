---
# MemProfSummary:
#   Total contexts: 2
#   Total cold contexts: 1
#   Total hot contexts: 0
#   Maximum cold context total size: 4096
#   Maximum warm context total size: 80
#   Maximum hot context total size: 0
#   Num hot symbols and string literals: 2
#   Num known cold symbols: 2
#   Num known cold string literals: 1
---
HeapProfileRecords:
  - GUID:            0x5cf8c24cdb18bdac
    AllocSites:
      - Callstack:
          - { Function: 0x5cf8c24cdb18bdac, LineOffset: 1, Column: 10, IsInlineFrame: true }
          - { Function: 0xdb956436e78dd5fa, LineOffset: 22, Column: 3, IsInlineFrame: false }
        MemInfoBlock:
          AllocCount:      2
          TotalSize:       4096
          TotalLifetime:   900000
          TotalLifetimeAccessDensity: 1
      - Callstack:
          - { Function: 0x5cf8c24cdb18bdac, LineOffset: 2, Column: 9, IsInlineFrame: false }
        MemInfoBlock:
          AllocCount:      5
          TotalSize:       80
          TotalLifetime:   3
          TotalLifetimeAccessDensity: 7000
    CallSites:
      - Frames:
          - { Function: 0x5cf8c24cdb18bdac, LineOffset: 4, Column: 3, IsInlineFrame: false }
        CalleeGuids:     [ 0x100, 0x200 ]
DataAccessProfiles:
  SampledRecords:
    - Symbol:          table
      AccessCount:     7
      Locations:
        - FileName:        'src/grid cell.cpp'
          Line:            3
        - FileName:        "größe.h"
          Line:            8
    - Hash:            101010
      AccessCount:     2
  KnownColdSymbols:
    - '12'
    - unused
  KnownColdStrHashes: [ 999 ]
...
