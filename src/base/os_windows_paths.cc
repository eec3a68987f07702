// Makes std::filesystem::path read narrow strings as UTF-8.
//
// MinGW's library writes them as UTF-8, but reads them by the C locale, which msvcrt.dll cannot set to UTF-8. A name
// would not survive the round trip. The linker sends that one conversion here, so the rest of the code needs no care.

#include <windows.h>

#include <cwchar>
#include <locale>

namespace nightglass::os {

/// Has the parameters of std::codecvt<wchar_t, char, std::mbstate_t>::do_in, `this` first.
std::codecvt_base::result widen(const void* facet, std::mbstate_t& state, const char* from, const char* from_end,
                                const char*& from_next, wchar_t* to, wchar_t* to_end,
                                wchar_t*& to_next) asm(NIGHTGLASS_WIDEN_SYMBOL);

std::codecvt_base::result widen(const void* /*facet*/, std::mbstate_t& /*state*/, const char* from,
                                const char* from_end, const char*& from_next, wchar_t* to, wchar_t* to_end,
                                wchar_t*& to_next) {
  from_next = from;
  to_next = to;
  if (from == from_end) return std::codecvt_base::ok;
  // No byte gives more than one unit. What is not UTF-8 becomes U+FFFD, and so the name of a file that is not found.
  const auto length = static_cast<int>(from_end - from);
  if (to_end - to < length) return std::codecvt_base::partial;
  to_next += ::MultiByteToWideChar(CP_UTF8, 0, from, length, to, length);
  from_next = from_end;
  return std::codecvt_base::ok;
}

}  // namespace nightglass::os
