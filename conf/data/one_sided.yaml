_target_: ocad.data.one_sided.OneSided
seen: [right]
