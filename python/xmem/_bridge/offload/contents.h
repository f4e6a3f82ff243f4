/* The data of members, for a save or another pool, which read it where it lies or share it. */
#ifndef XMEM_PYTHON_OFFLOAD_CONTENTS_H
#define XMEM_PYTHON_OFFLOAD_CONTENTS_H

#include "joining.h"
#include "operands.h"

inline py::object array_of(const Member &member) {
    auto array = py::reinterpret_steal<py::object>(guests->array_of(member.guest, member.pool->own.get()));
    if (!array)
        throw python_error();
    return array;
}

/* Nothing is fetched or lent. */
inline py::object bytes_of_member(const at::Tensor &tensor) {
    const std::shared_ptr<Member> member = has_own_data(tensor) ? member_of(tensor) : nullptr;
    if (!member)
        return py::none();
    if (member->is_parked) {
        void *block = const_cast<void *>(tensor.storage().data());
        return py::make_tuple(bytes_of(storage_over(borrowed(block, c10::kCPU), member->bytes)), 0);
    }
    return py::make_tuple(array_of(*member), member->skew);
}

#endif
