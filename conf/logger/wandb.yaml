mode: offline # nothing leaves the machine until you sync, or choose online
project: ocad
entity: null
group: null # the sweep's folder name
tags: []
