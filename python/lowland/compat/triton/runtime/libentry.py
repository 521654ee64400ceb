from lowland.tuning.libentry import LibEntry, LibTuner, libentry, libtuner
