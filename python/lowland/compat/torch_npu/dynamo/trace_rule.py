"""Rules for Dynamo about torch.npu's functions, by their names. lowland needs none here; a program may add its own."""

from torch._dynamo import trace_rules as _trace_rules

torch_non_c_binding_in_graph_functions_npu = {}
_trace_rules.torch_name_rule_map.append(torch_non_c_binding_in_graph_functions_npu)
