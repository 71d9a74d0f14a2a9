// Lua as one unit, with two workloads that use different parts of it.
#include "whole.h"

static const char *const scripts[] = {
    // Calls, arithmetic, tables, closures and sorting.
    "local scale = ...\n"
    "local function fib(n) if n < 2 then return n end return fib(n - 1) + fib(n - 2) end\n"
    "local function counter() local n = 0 return function(k) n = n + k return n end end\n"
    "local sum = 0\n"
    "for round = 1, scale do\n"
    "  sum = sum + fib(18)\n"
    "  local t, add = {}, counter()\n"
    "  for i = 1, 2000 do t[i] = (i * 7919 + round) % 1009 add(t[i]) end\n"
    "  table.sort(t, function(a, b) return a < b end)\n"
    "  local points = {}\n"
    "  for i = 1, 1000 do points[i] = {x = i / 3, y = t[i]} end\n"
    "  for _, p in ipairs(points) do sum = sum + math.floor(math.sqrt(p.x * p.x + p.y * p.y)) end\n"
    "  sum = (sum + add(0)) % 1000000007\n"
    "end\n"
    "return sum",
    // Strings, patterns, metatables, errors, coroutines and the parser.
    "local scale = ...\n"
    "local Vector = {__add = function(a, b) return a.n + b.n end}\n"
    "local sum = 0\n"
    "for round = 1, scale do\n"
    "  local words = {}\n"
    "  for i = 1, 500 do words[i] = string.format('w%d_%s', i * round, ('ab'):rep(i % 5)) end\n"
    "  local text = table.concat(words, ' ')\n"
    "  for digits in text:gmatch('w(%d+)') do sum = sum + tonumber(digits) end\n"
    "  sum = sum + #text:gsub('ab', string.upper)\n"
    "  local next = coroutine.wrap(function() for i = 1, 500 do coroutine.yield(i) end end)\n"
    "  for i = 1, 500 do\n"
    "    local v = setmetatable({n = next()}, Vector)\n"
    "    local ok, failure = pcall(error, v)\n"
    "    sum = sum + (v + failure)\n"
    "  end\n"
    "  for i = 1, 50 do sum = sum + load('local a = ' .. i .. ' return a * 2 + 1')() end\n"
    "  sum = sum % 1000000007\n"
    "end\n"
    "return sum",
};

long run(long workload, long scale) {
  lua_State *state = luaL_newstate();
  luaL_openlibs(state);
  luaL_loadstring(state, scripts[workload]);
  lua_pushinteger(state, scale);
  long result = lua_pcall(state, 1, 1, 0) ? -1 : lua_tointeger(state, -1);
  lua_close(state);
  return result;
}
