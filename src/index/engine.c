#include "dimserve/index/engine.h"
