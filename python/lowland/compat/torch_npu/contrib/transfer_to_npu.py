from lowland.transfer import transfer_to_npu as _transfer

_transfer()
