// The entry point of libweft-alias-fi.so, which only registers what ../other_name.cpp describes.
#include <rdma/fabric.h>
#include <rdma/providers/fi_prov.h>

extern "C" fi_provider* weft_aliased_provider();

extern "C" FI_EXT_INI { return weft_aliased_provider(); }
