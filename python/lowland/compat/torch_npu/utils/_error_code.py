from lowland.training.error_codes import ErrCode, dist_error, graph_error, ops_error, prof_error, pta_error
