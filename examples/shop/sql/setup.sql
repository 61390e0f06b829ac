create table orders (placed_at timestamptz primary key, total numeric(9, 2) not null);
create table hourly_sales (hour timestamptz primary key, orders integer not null, revenue numeric(12, 2) not null);
create table daily_sales (day date primary key, orders integer not null, revenue numeric(12, 2) not null);
create table sales_trend (day date primary key, revenue numeric(12, 2) not null);

insert into orders
select placed_at, 2.50 from generate_series(timestamptz '2025-03-01', '2025-06-01', '10 minutes') as placed_at;
