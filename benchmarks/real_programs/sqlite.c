// SQLite's amalgamation, with two workloads, and a statement that can be kept between calls.
#include "sqlite3.c"

static const char *const setup =
    "create table orders(id integer primary key, customer integer, amount real, note text);"
    "create index by_customer on orders(customer);"
    "create table customers(id integer primary key, name text);"
    "with recursive n(i) as (select 1 union all select i + 1 from n where i < 200)"
    "  insert into customers select i, 'customer ' || (i * 37 % 101) from n;"
    "with recursive n(i) as (select 1 union all select i + 1 from n where i < 3000)"
    "  insert into orders select i, i * 7919 % 200 + 1, i % 97 * 1.5, printf('n%05d', i * 31 % 997)"
    "  from n;";

static const char *const workloads[] = {
    "select sum(amount), count(*) from orders join customers on customer = customers.id"
    "  group by name order by 1 desc;"
    "select id from orders where amount > 50 order by note, id limit 20;"
    "update orders set amount = amount + 1 where customer % 7 = 0;"
    "select count(distinct note) from orders;",
    "select sum(length(replace(upper(note), '0', 'xy'))) from orders where note like '%1%';"
    "select max(total) from (select sum(amount) over (partition by customer order by id) total"
    "  from orders);"
    "begin; delete from orders where id % 3 = 0; select count(*) from orders; rollback;"
    "select length(json_group_array(json_object('id', id, 'name', name))) from customers;",
};

static int add_row(void *checksum, int count, char **values, char **names) {
  for (int i = 0; i < count; i++)
    for (char *c = values[i]; c && *c; c++) *(long *)checksum = (*(long *)checksum * 31 + *c) % 1000000007;
  return 0;
}

static sqlite3 *open_database(void) {
  sqlite3 *database;
  sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0);
  sqlite3_open(":memory:", &database);
  sqlite3_exec(database, setup, 0, 0, 0);
  return database;
}

long run(long workload, long scale) {
  sqlite3 *database = open_database();
  long checksum = 0;
  while (scale--)
    if (sqlite3_exec(database, workloads[workload], add_row, &checksum, 0)) return -1;
  sqlite3_close(database);
  return checksum;
}

long prepare(long unused, long too) {
  sqlite3_stmt *statement;
  const char *query = "select sum(id) from orders where customer <= ?";
  sqlite3_prepare_v2(open_database(), query, -1, &statement, 0);
  return (long)statement;
}

long query(long statement, long customer) {
  sqlite3_stmt *prepared = (sqlite3_stmt *)statement;
  sqlite3_bind_int64(prepared, 1, customer);
  sqlite3_step(prepared);
  long result = sqlite3_column_int64(prepared, 0);
  sqlite3_reset(prepared);
  return result;
}
