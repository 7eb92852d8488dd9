#pragma once

#include "harness/s3/client.h"

namespace ckptcheck::s3 {

// The blocks that have been fetched, of all open objects. It bounds their memory.
class BlockCache;
std::shared_ptr<BlockCache> make_block_cache();

// Reads an object by ranges. Scattered small reads, as of headers, fetch little more than they ask for. Where
// reads are dense, whole blocks are fetched, ahead of time and in parallel.
ByteReader object_reader(std::shared_ptr<Client> client, std::shared_ptr<BlockCache> cache, Object object);

}  // namespace ckptcheck::s3
